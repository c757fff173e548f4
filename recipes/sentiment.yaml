# Sentiment of short reviews. It trains in about a minute on a laptop's processor.
name: sentiment
task: classification
base_model: sentence-transformers/all-MiniLM-L6-v2
data:
  train: reviews.csv  # Written and labelled by a language model for this project.
  text: text
  label: label
