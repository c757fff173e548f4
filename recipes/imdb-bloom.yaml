# Sentiment of film reviews on a model of 3 billion weights, divided among a machine's GPUs by ZeRO-3.
# Not run. It needs the `deepspeed` extra. Data: the Large Movie Review Dataset (Maas and others, 2011).
name: imdb-bloom
task: classification
base_model: bigscience/bloom-3b
data:
  train: hf:stanfordnlp/imdb:train
  test: hf:stanfordnlp/imdb:test
  positive_label: pos
training:
  epochs: 1
  batch_size: 32
  gradient_accumulation: auto
  gradient_checkpointing: true
  learning_rate: 2.0e-4
  strategy: zero3
  offload: true
