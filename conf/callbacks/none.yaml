# Nothing is measured during training but the loss.
backbone: {}
transcoder: {}
