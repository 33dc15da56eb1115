"""Adapters from `transformers` networks to our Transformer: M2M-100 and its relatives, T5, and BERT-like encoders."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from .families import ACTIVATIONS, T5_POSITIONS, Activation, activation_name, position_count
from .kernels.plain import Norm
from .layers import Attention, Layer, Seq2Seq, Stack
from .linear import Arithmetic, Linear

# T5's residual stream outgrows fp16. Its norms ignore scale, so a power of two shrinks it and changes nothing.
_T5_STREAM = 2.0**-6
_NEVER = -1e4


def seq2seq(model: Any, arithmetic: Arithmetic) -> Seq2Seq:
    config, generation = model.config, model.generation_config
    adapter = _Adapter(config, arithmetic)
    stack = adapter.t5 if config.model_type == "t5" else adapter.m2m
    weight, bias = model.lm_head.weight, getattr(model, "final_logits_bias", None)
    if config.model_type == "t5" and config.scale_decoder_outputs:
        weight = weight * config.d_model**-0.5
    bias = torch.zeros(len(weight)) if bias is None else bias[0].clone()
    # Marian lists its padding token here.
    bias[[word[0] for word in generation.bad_words_ids or [] if len(word) == 1]] = _NEVER
    best_tokens = arithmetic.vocabulary(weight, bias if bias.any() else None)
    return Seq2Seq(
        stack(model.get_encoder()), stack(model.get_decoder()), best_tokens, len(weight), config.eos_token_id
    )


def encoder(model: Any, arithmetic: Arithmetic, layers: int | None = None) -> Stack:
    """Converts the first `layers` layers of a BERT-like model to our Transformer."""
    return _Adapter(model.config, arithmetic).bert(model, layers)


class _Adapter:
    def __init__(self, config: Any, arithmetic: Arithmetic) -> None:
        self.config, self.arithmetic = config, arithmetic
        self.activation = ACTIVATIONS[activation_name(config)]
        self._tables: dict[int, Tensor] = {}

    def m2m(self, stack: Any) -> Stack:
        config, blocks = self.config, stack.layers
        pre_norm = config.model_type in ("m2m_100", "mbart")
        names = "self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"
        modules = [getattr(block, name) for block in blocks for name in names if hasattr(block, name)]
        norms = (self._norm(module, not pre_norm) for module in modules + ([stack.layer_norm] if pre_norm else []))
        entry = [self._norm(stack.layernorm_embedding, True)] if hasattr(stack, "layernorm_embedding") else []
        entry += [next(norms)] if pre_norm else []
        layers = []
        for block in blocks:
            own, across, source = block.self_attn, None, None
            projections = [own.q_proj, own.k_proj, own.v_proj]
            attention = Attention(self._fuse(projections, own.scaling), self._fuse([own.out_proj]), next(norms))
            if cross := getattr(block, "encoder_attn", None):
                across = Attention(self._fuse([cross.q_proj], cross.scaling), self._fuse([cross.out_proj]), next(norms))
                source = self._fuse([cross.k_proj, cross.v_proj])
            layers.append(Layer(attention, self._feed_forward(block.fc1, block.fc2), next(norms), across, source))
        table = stack.embed_positions
        positions = (table.weights if config.model_type == "m2m_100" else table.weight)[getattr(table, "offset", 0) :]
        scale = config.d_model**0.5 if config.scale_embedding else 1.0
        embeddings, heads = self._table(stack.embed_tokens), blocks[0].self_attn.num_heads
        positions = self.arithmetic.place(positions)
        return Stack(self.arithmetic, embeddings, scale, positions, None, entry, layers, heads, config.d_model)

    def t5(self, stack: Any) -> Stack:
        config = self.config
        modules = [*(part.layer_norm for block in stack.block for part in block.layer), stack.final_layer_norm]
        weights = (self.arithmetic.place(module.weight) for module in modules)
        eps = config.layer_norm_epsilon * _T5_STREAM**2
        norms = (Norm(weight, torch.zeros_like(weight), eps, centres=False, replaces=False) for weight in weights)
        entry, layers = [next(norms)], []
        for block in stack.block:
            own, dense, across, source = block.layer[0].SelfAttention, block.layer[-1].DenseReluDense, None, None
            attention = Attention(self._fuse([own.q, own.k, own.v]), self._fuse([own.o], _T5_STREAM), next(norms))
            if cross := getattr(block.layer[1], "EncDecAttention", None):
                across = Attention(self._fuse([cross.q]), self._fuse([cross.o], _T5_STREAM), next(norms))
                source = self._fuse([cross.k, cross.v])
            up, gate = (dense.wi_0, dense.wi_1) if config.is_gated_act else (dense.wi, None)
            layers.append(
                Layer(attention, self._feed_forward(up, dense.wo, gate, _T5_STREAM), next(norms), across, source)
            )
        bias = stack.block[0].layer[0].SelfAttention.compute_bias  # (queries, keys) to [1, heads, queries, keys]
        behind, ahead = bias(T5_POSITIONS, 1)[0, :, 1:, 0].flip(1), bias(1, T5_POSITIONS)[0, :, 0]
        offset_bias = self.arithmetic.place(torch.cat([behind, ahead], 1))
        embeddings, heads = self._table(stack.embed_tokens), config.num_heads
        return Stack(
            self.arithmetic, embeddings, _T5_STREAM, None, offset_bias, entry, layers, heads, heads * config.d_kv
        )

    def bert(self, model: Any, depth: int | None) -> Stack:
        tables, heads, width = model.embeddings, self.config.num_attention_heads, self.config.hidden_size
        layers = []
        for block in model.encoder.layer[:depth]:
            own, merge = block.attention.self, block.attention.output
            project = self._fuse([own.query, own.key, own.value], (width // heads) ** -0.5)
            attention = Attention(project, self._fuse([merge.dense]), self._norm(merge.LayerNorm, True))
            feed_forward = self._feed_forward(block.intermediate.dense, block.output.dense)
            layers.append(Layer(attention, feed_forward, self._norm(block.output.LayerNorm, True)))
        positions = tables.position_embeddings.weight[-position_count(self.config) :]
        positions = self.arithmetic.place(positions.float() + tables.token_type_embeddings.weight[0])
        embeddings, entry = self._table(tables.word_embeddings), [self._norm(tables.LayerNorm, True)]
        return Stack(self.arithmetic, embeddings, 1.0, positions, None, entry, layers, heads, width)

    def _table(self, embedding: Any) -> Tensor:
        """Copies an embedding table to the device once, however many stacks share it, unless a CPU has it mapped."""
        if self.arithmetic.device.type == "cpu" and getattr(embedding, "is_mapped", False):
            return cast(Tensor, embedding.weight.detach())
        key = embedding.weight.data_ptr()
        if key not in self._tables:
            self._tables[key] = self.arithmetic.place(embedding.weight, self.arithmetic.dtype)
        return self._tables[key]

    def _norm(self, module: Any, replaces: bool) -> Norm:
        place = self.arithmetic.place
        return Norm(place(module.weight), place(module.bias), module.eps, centres=True, replaces=replaces)

    def _fuse(self, modules: Sequence[Any], scale: float = 1.0, activation: Activation = "none") -> Linear:
        """Fuses linear layers that read the same input into one product, with the first one's output scaled."""

        def joined(name: str) -> Tensor:
            first, *others = (getattr(module, name).detach().float() for module in modules)
            return first if scale == 1 and not others else torch.cat([first * scale, *others])

        return self.arithmetic.linear(joined("weight"), None if modules[0].bias is None else joined("bias"), activation)

    def _feed_forward(self, up: Any, down: Any, gate: Any = None, scale: float = 1.0) -> Linear:
        if gate is None and self.activation == "relu" and self.arithmetic.takes_fp8(down.weight):
            # The ReLU comes free with the rounding of the second product's input.
            widen = self._fuse([up])
            narrow = self.arithmetic.fp8(down.weight * scale, None if down.bias is None else down.bias * scale, True)
            return lambda x: narrow(widen(x))
        widen = self._fuse([up], activation=self.activation)
        if gate is None:
            narrow = self._fuse([down], scale)
            return lambda x: narrow(widen(x))
        # The gated product can outgrow fp16 by itself, so the scale goes before it.
        gated, narrow = self._fuse([gate], scale), self._fuse([down])
        return lambda x: narrow(widen(x).mul_(gated(x)))
