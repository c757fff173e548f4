# A small model that learns to continue quotations, and to stop. See docs/training.md for what has been run.
name: quotes
task: generation
base_model: EleutherAI/pythia-70m
data:
  train: hf:Abirate/english_quotes:train
  text: quote
