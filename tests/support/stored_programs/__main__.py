import glass_torch
from tests.support.stored_programs import FOLDER, store

store(FOLDER / f"glass-{glass_torch.__version__}.pt2")
