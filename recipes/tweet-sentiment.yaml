# Sentiment of tweets, on a model that reads 100 languages. The embeddings and the lower 7 layers stay as they are.
# Data: TweetEval (Barbieri and others, 2020). See docs/training.md for what has been run.
name: tweet-sentiment
task: classification
base_model: FacebookAI/xlm-roberta-base
data:
  train: hf:cardiffnlp/tweet_eval:sentiment:train
  validation: hf:cardiffnlp/tweet_eval:sentiment:validation
  test: hf:cardiffnlp/tweet_eval:sentiment:test
training:
  freeze_embeddings: true
  freeze_layers: 7
