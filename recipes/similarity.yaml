# Sentence embeddings, from pairs that people scored for similarity.
# Data: the STS Benchmark (Cer and others, 2017). See docs/training.md for what has been run.
name: similarity
task: embedding
base_model: sentence-transformers/all-MiniLM-L6-v2
data:
  train: hf:sentence-transformers/stsb:train
  validation: hf:sentence-transformers/stsb:validation
  test: hf:sentence-transformers/stsb:test
