# A stack on a cluster that you already have. docs/stack.md lists every setting.
config:
  tunedock:target: kubernetes
  tunedock:kubernetes:
    context: kind-kind
    image: tunedock-serving:0.1.0
    store: /srv/tunedock
  tunedock:models: {}
  # tunedock:models:
  #   sentiment:
  #     release: releases/sentiment.json
  #     replicas: 2
