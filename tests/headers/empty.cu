// The translation unit into which each header is included by itself.
