"""Lists the sources, and writes those that are generated."""

import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path

GENERATED = Path("build/generated")


def find_files(directories: list[str], *suffixes: str) -> list[str]:
    paths = (path for directory in directories for path in Path(directory).rglob("*"))
    return sorted(str(path) for path in paths if path.suffix in suffixes)


def generate(name: str, code: str) -> str:
    target = GENERATED / name
    # An untouched file spares a rebuild.
    if not target.exists() or target.read_text() != code:
        GENERATED.mkdir(parents=True, exist_ok=True)
        target.write_text(code)
    return str(target)


def embed_headers() -> None:
    """Writes the headers that kernels include at run time as C++ strings, for csrc/jit/headers.cpp."""
    library, sources = Path("glass_torch/include"), Path("csrc")
    # NVRTC finds a header only by its whole name, and not beside the one that includes it.
    sibling = re.compile(r'#include "(\w+\.cuh)"')
    headers = {
        path.relative_to(root).as_posix(): sibling.sub(r'#include "glass/detail/\1"', path.read_text())
        for root, pattern in ((library, "glass/detail/*.cuh"), (sources, "**/*.jit.cuh"))
        for path in sorted(root.glob(pattern))
    }
    texts = ",\n".join(f'R"header({text})header"' for text in headers.values())
    code = (
        f"const int kHeaderCount = {len(headers)};\n"
        f"const char* const kHeaderNames[] = {{{', '.join(map(json.dumps, headers))}}};\n"
        f"const char* const kHeaderTexts[] = {{{texts}}};\n"
    )
    code += f'const char* const kHeadersDigest = "{hashlib.sha256(code.encode()).hexdigest()}";\n'
    generate("embedded_headers.inc", code)


def join_folders(sources: list[str]) -> list[str]:
    """Joins a folder's sources where headers take most of their compile time, as PyTorch's do."""
    apart, by_folder = [], defaultdict(list)
    for path in map(Path, sources):
        if re.search(r"namespace glass::(binding|reroute|fusion)", path.read_text()):
            by_folder[path.parent.name].append(path.relative_to("csrc").as_posix())
        else:
            apart.append(str(path))
    include = '#include "{}"\n#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS\n'.format
    joined = [generate(f"{folder}.cpp", "".join(map(include, names))) for folder, names in by_folder.items()]
    return joined + apart
