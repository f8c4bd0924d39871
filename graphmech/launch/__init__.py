"""Takes a command to its running jobs. `graphmech/cli.py` sketches the whole way.

One training job, in the order in which to read the files:
    composing.py          Has Hydra compose the overrides into a config. It is helped by
                          overrides.py, config_folders.py and hydra_errors.py.
    job.py                Completes and checks the config, starts or resumes the pipeline, and records
                          how it ended. signals.py turns Ctrl-C into an exception for that.
    pipeline.py           Trains the GPT and then the transcoders.
    analysis.py           Measures the trained model and writes the report.

What completes a config:
    implied_keys.py       Sets the keys that follow from other keys.
    inheriting.py         Takes over the settings of the parent run, under `from_run` or `init_from`.
    data_files.py         Fits the graph settings to the user's data files, and
    given_answers.py      fits the task to the answers in those files.

What checks it:
    refusals.py           Refuses counts that are too large, and settings that cannot work together.
    unused_overrides.py   Refuses an override that would have no effect.
    switches.py           Holds the rules for that which need nothing but the settings.
    trained_on.py         Keeps a model's earlier training examples out of what is measured.

Sweeps and processes:
    planning.py           Writes down the config of every job of a sweep, and extending.py adds more.
    sweep.py              Runs and resumes those jobs.
    children.py           Starts child processes, each of which runs worker.py.

The public functions behind the other commands:
    commands.py           `run_job`, `sample`, `resume`, `compare`, `write_report` and the demos.
    evaluating.py         `evaluate` and `timeline`.
    checking.py           `check`. evaluation_config.py builds the config for these last three.
    importing.py          `import_model`.

Terms:
    job, run      A job is the work that one config describes. A run is the folder that it leaves.
    override      A word such as `train.steps=500`. One that chooses a whole file of keys, as
                  `recipe=authors` or `task=attributed` does, is a preset.
    config        A job's keys as a nested dict. Validated and typed, they are its `Settings`. A `Setup`
                  is the settings together with the task and the data that are built from them.
    asked         The config's record of each override, with the keys that it sets.
    must_act      The config's list of the overridden keys that must have an effect.
    refuse        To raise a `GraphmechError`, whose one line gives the cause and then the fix.
    parent run    The run whose trained model a job starts from.
    backbone      The GPT, as opposed to its transcoders. Each of the two is one stage of training.
    world         One fixed graph, of which every example shows a subgraph. A job with no world has
                  "fresh" graphs: a new random one for each example.
    pool          A fixed list of examples for one split, as from a data file. A split that has no
                  pool is sampled.
    mark          The hash by which an example is recognised, and assigned to a split.
"""
