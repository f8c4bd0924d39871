"""What the models of Hugging Face's transformers have in common, whatever their family."""

from graphmech.models.families.reading import Options, Weights

HARMLESS_TRANSFORMERS_KEYS = (
    r"_.*|architectures|transformers_version|(torch_)?dtype|.*_token_id|.*drop(out)?|use_cache"
    r"|initializer_range|summary_.*|task_specific_params|n_ctx|reorder_and_upcast_attn|id2label"
    r"|label2id|gradient_checkpointing|output_.*|return_dict|transformers_weights|pretraining_tp|problem_type"
)
"""Matches the config keys that have no bearing on the logits."""


def convert_embedding_and_unembedding(
    weights: Weights, options: Options, embedding_name: str, is_tied: bool
) -> None:
    """Converts the token embedding and `lm_head`, which a model with tied embeddings need not store."""
    embedding = weights.take(f"{embedding_name}.weight")
    weights.put_embedding("embed", embedding)
    options.check_if_set("vocab_size", allowed=[len(embedding)])
    if is_tied and "lm_head.weight" not in weights.unread:
        weights.put("unembed", embedding)
    else:
        weights.put("unembed", weights.take("lm_head.weight"))
