import glass_torch
from stored_programs import FOLDER, store

store(FOLDER / f"glass-{glass_torch.__version__}.pt2")
