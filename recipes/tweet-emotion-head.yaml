# Emotion of tweets, training only a new head. Each text goes through ELECTRA once, so more epochs cost little.
# Data: TweetEval (Barbieri and others, 2020). See docs/training.md for what has been run.
name: tweet-emotion-head
task: classification
base_model: google/electra-base-discriminator
data:
  train: hf:cardiffnlp/tweet_eval:emotion:train
  validation: hf:cardiffnlp/tweet_eval:emotion:validation
  test: hf:cardiffnlp/tweet_eval:emotion:test
training:
  method: head
  epochs: 20
