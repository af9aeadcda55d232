"""`platelog import-foods`: turns a published food composition table into a `foods.csv` and its matches."""
