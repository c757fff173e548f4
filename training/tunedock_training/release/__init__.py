"""From a trained model to an archive: the gate, its sample, and the `.mar`."""
