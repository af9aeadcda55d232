"""The food catalogue, meals, days and the Healthy Eating Index."""
