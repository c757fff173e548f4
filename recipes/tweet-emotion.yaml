# Emotion of tweets, with every setting at its default.
# Data: TweetEval (Barbieri and others, 2020). See docs/training.md for what has been run.
name: tweet-emotion
task: classification
base_model: FacebookAI/roberta-base
data:
  train: hf:cardiffnlp/tweet_eval:emotion:train
  validation: hf:cardiffnlp/tweet_eval:emotion:validation
  test: hf:cardiffnlp/tweet_eval:emotion:test
