#include "fusion/listing.h"

namespace glass::fusion {
namespace {

std::string declaration_of(const Buffer& buffer) {
  const TileLayout& tile = buffer.layout;
  if (buffer.is_in_registers) return concat("T ", buffer.name, '[', tile.item_pitch, "];");
  return concat("const Tile<", c_type(tile.stored), ", ", tile.items, ", ", tile.rows, ", ", tile.columns,
                ", ", tile.row_pitch, ", ", tile.item_pitch, "> ", buffer.name, "(team, ", buffer.offset,
                buffer.slots > 1 ? concat(" + slot * ", tile.bytes()) : "", ");");
}

}  // namespace

void Listing::statement(const std::string& text) {
  line(text);
  for (const auto& [buffer, place] : expressions_.accesses) buffer->last = clock_;
  expressions_.accesses.clear();
  ++clock_;
}

void Listing::call(const std::string& start, const std::vector<std::string>& arguments) {
  line(start);
  depth_ += 2;
  for (size_t i = 0; i + 1 < arguments.size(); ++i) line(arguments[i] + ',');
  statement(arguments.back() + ");");
  depth_ -= 2;
}

int Listing::open_loop(const std::string& text) {
  line(text);
  ++depth_;
  return clock_;
}

void Listing::next_lambda(const std::string& text, const std::vector<Buffer*>& buffers) {
  lines_.push_back({depth_ - 1, "}, " + text});
  for (const Buffer* buffer : buffers) lines_.push_back({depth_, "", buffer});
}

void Listing::close_loop(int start) {
  for (Buffer& buffer : buffers_) {
    if (buffer.first < start && buffer.last >= start) buffer.last = clock_;
  }
  --depth_;
  statement("});");
}

Buffer& Listing::declare(const char* kind, const TileLayout& layout, bool is_in_registers, int slots) {
  Buffer& buffer = buffers_.emplace_back(
      Buffer{concat(kind, buffers_.size()), layout, is_in_registers, slots, clock_, clock_});
  lines_.push_back({depth_, "", &buffer});
  return buffer;
}

const std::string& Listing::use(Buffer& buffer) {
  expressions_.accesses.emplace_back(&buffer, "");
  return buffer.name;
}

std::string Listing::text() const {
  std::string text;
  for (const Line& each : lines_) {
    text += std::string(2 * static_cast<size_t>(each.depth), ' ') +
            (each.declared ? declaration_of(*each.declared) : each.text) + '\n';
  }
  return text;
}

}  // namespace glass::fusion
