"""A model's spec, building and scoring it, and the folder that stores it. Training and inference stand on this."""
