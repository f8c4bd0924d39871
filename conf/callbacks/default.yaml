# Each measures so many times in its stage, on so many validation examples. null switches one off.
backbone:
  accuracy:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: accuracy
    times: 12
    examples: 150
  memorization:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: memorization
    times: 12
    examples: 100
  reliance:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: reliance
    times: 6
    examples: 40
  mechanism:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: mechanism
    times: 3
    examples: 8
  own:  # your own measurements
    _target_: graphmech.training.callbacks.MeasureCallback
    times: 6
    examples: 40
transcoder:
  fidelity:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: fidelity
    times: 6
    examples: 40
  merging:
    _target_: graphmech.training.callbacks.MeasureCallback
    measurement: merging
    times: 4
    examples: 8
  own:  # your own measurements that need transcoders
    _target_: graphmech.training.callbacks.MeasureCallback
    times: 6
    examples: 40
