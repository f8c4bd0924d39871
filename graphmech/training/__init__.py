"""Trains the GPT and its transcoders, with Lightning.

Read the files in this order. The first two groups are all that a plain run needs.

The training step
    backbone.py            The GPT's LightningModule, with `training_step`. Start here.
    losses.py              Its loss: what the targets are, and the cross-entropy on them.
    optimizer.py           Muon with AdamW, and the learning rate schedule.
    reward.py              Reinforcement learning, which may follow the supervised steps.
The data
    datamodule.py          Hands batches to Lightning.
    batches.py             Draws the examples of each batch.
    packing.py             Packs examples into the tensors of a `Batch`.
    curriculum.py          Says how large the graphs are as training goes on.
    mastery.py             Moves the curriculum on when the model is accurate enough.
    trained_on.py          Finds out afterwards which examples a model was trained on.
Faster ways to run the one forward pass
    forward.py             Chooses among the three below.
    unpadded.py            On a CPU, skips the padding.
    compiled.py            Under `train.compile`, compiles one block.
    staged.py              With latent thoughts, runs each token only once.
The transcoders
    transcoders.py         Their LightningModule and its activation buffer.
    transcoder_losses.py   Their reconstruction, sparsity and ghost gradient losses.
    control.py             Trains some on the untrained model, as a baseline.
Around the loop
    trainer.py             Builds the Trainer, and sets up its process.
    stage.py               The base class of both LightningModules, and the progress bar.
    callbacks.py           Takes measurements during training.
    checkpoints.py         Saves checkpoints and snapshots, and stops a run that diverges.
    loggers.py             Sends metrics to history.csv and to the configured logger.
    weights_and_biases.py  Sends them to W&B.
    capacity.py            Refuses a job that cannot fit in memory.

Terms
    backbone   The GPT, as opposed to its transcoders.
    stage      One of a job's two fits: "backbone", and then "transcoder".
    listing    The tokens that all prompts about one graph start with, usually its edge list.
    row        One sequence of a batch. It packs several examples that share a listing.
    predictor  A token of a batch whose output has a target.
    level      One step of the curriculum: a graph size and a number of node ids.
    loops      How often a looped model runs its layers after the first.
    thought    A token at the end of a prompt that gives the model room to search. A latent thought's
               input is the last hidden state of the token before it. A pause token has an embedding.
    rounds     A batch's numbers of loops and thoughts. A short batch has few, and easy queries.
    repeats    Extra thoughts after the first latent one, which all have the same input as that one.
    hint       An auxiliary target for a loop or a thought: one frontier of a search from the goal.
    pool       A finite dataset for one split, as from a data file. Other splits are sampled.
    mark       The hash that assigns an example to a split. It is usually that of its graph.
"""
