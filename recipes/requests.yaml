# A shop's support requests, from ten examples of each of eight labels. It trains in under a minute on a processor.
name: requests
task: classification
base_model: sentence-transformers/all-MiniLM-L6-v2
data:
  train: requests.csv  # Written and labelled by a language model for this project.
abstain:
  accuracy: 0.95
