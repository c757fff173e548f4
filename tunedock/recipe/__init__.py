"""The recipe: what to train, on what, and how."""

from tunedock.recipe.data import ASSET_PREFIX, COLUMN_KEYS, HUB_PREFIX, Data, Layout
from tunedock.recipe.loading import load_recipe
from tunedock.recipe.training import Range, Search, Space, Training
from tunedock.recipe.whole import Prompts, Recipe

__all__ = [
    "ASSET_PREFIX",
    "COLUMN_KEYS",
    "HUB_PREFIX",
    "Data",
    "Layout",
    "Prompts",
    "Range",
    "Recipe",
    "Search",
    "Space",
    "Training",
    "load_recipe",
]
