"""TCH-Net's temporal branch, rearranged for inference: channels last, and pooling before the last linear maps."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from detector.inference.layers import Affine
from detector.networks.temporal import STEPS


def _to_grid(sequence: Tensor) -> Tensor:  # (B, L, C) -> (B, 8, C)
    steps = sequence.unflatten(1, (STEPS, -1)).unbind(2)
    return sum(steps[1:], steps[0]) / len(steps) if len(steps) > 1 else sequence


class _Convolution(nn.Module):
    """A convolution over 3 steps as one product, and then its BatchNorm."""

    def __init__(self, weight: Tensor, stride: int, norm: nn.Module, dtype: torch.dtype) -> None:  # (out, in, 3)
        super().__init__()
        self.product, self.stride, self.norm = Affine(weight.transpose(1, 2).flatten(1).to(dtype), None), stride, norm

    def forward(self, steps: Tensor) -> Tensor:  # (B, L, C)
        width = steps.shape[2]
        threes = functional.pad(steps, (0, 0, 1, 1)).flatten(1).unfold(1, 3 * width, self.stride * width)
        return _normalised(self.norm, self.product(threes.contiguous())).relu_()


def _normalised(norm: nn.Module, steps: Tensor) -> Tensor:
    return norm(steps.transpose(1, 2)).transpose(1, 2)


class _Block(nn.Module):
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *(
                _Convolution(pointwise.weight * depthwise.weight.transpose(0, 1), 1, norm, dtype)
                for depthwise, pointwise, norm, _ in block.convolutions
            )
        )
        self.excitation: nn.Module = block.excitation.to(dtype)
        self.skip: Affine | None = None
        self.skip_norm: nn.Module
        if isinstance(block.skip, nn.Sequential):
            pointwise, self.skip_norm = block.skip
            self.skip = Affine(cast(Tensor, pointwise.weight).squeeze(2).to(dtype), None)

    def forward(self, steps: Tensor) -> Tensor:
        convolved = self.convolutions(steps)
        skipped = steps if self.skip is None else _normalised(self.skip_norm, self.skip(steps))
        return torch.addcmul(skipped, convolved, self.excitation(convolved.mean(1)).unsqueeze(1)).relu_()


class _Recurrent(nn.Module):
    """A bidirectional GRU that takes both directions in one step."""

    def __init__(self, gru: nn.GRU, dtype: torch.dtype) -> None:
        super().__init__()

        def both(name: str, layer: int) -> Tensor:
            return torch.stack([getattr(gru, f"{name}_l{layer}{way}") for way in ("", "_reverse")]).to(dtype)

        self._layers = [
            (
                [Affine(*each) for each in zip(both("weight_ih", layer), both("bias_ih", layer), strict=True)],
                both("weight_hh", layer).transpose(1, 2).contiguous(),
                both("bias_hh", layer).unsqueeze(1),
            )
            for layer in range(gru.num_layers)
        ]
        self._width = gru.hidden_size

    def forward(self, steps: Tensor) -> Tensor:  # (B, L, C) -> (B, L, 2H)
        steps, width = steps.transpose(0, 1).contiguous(), self._width
        for (forwards, backwards), weight, bias in self._layers:
            given = torch.stack([forwards(steps), backwards(steps).flip(0)], 1)  # (L, 2, B, 3H)
            state, states = given.new_zeros(2, steps.shape[1], width), list[Tensor]()
            for each in given:
                own = torch.baddbmm(bias, state, weight) if states else bias
                reset, keep = (each[..., : 2 * width] + own[..., : 2 * width]).sigmoid_().chunk(2, 2)
                state = torch.addcmul(each[..., 2 * width :], reset, own[..., 2 * width :]).tanh_().lerp_(state, keep)
                states.append(state)
            ahead, behind = torch.stack(states, 1)
            steps = torch.cat([ahead, behind.flip(0)], 2)
        return steps.transpose(0, 1)


def _qkv(attention: Any, parts: int, dtype: torch.dtype) -> Affine:
    """Queries, keys and perhaps values side by side, with attention's scale folded into the queries."""
    scale = torch.ones_like(attention.in_proj_bias)
    scale[: attention.embed_dim] = attention.head_dim**-0.5
    rows = slice(parts * attention.embed_dim)
    return Affine(
        (attention.in_proj_weight * scale[:, None])[rows].to(dtype), (attention.in_proj_bias * scale)[rows].to(dtype)
    )


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:  # (B, heads, L, 16)
    if queries.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(queries, keys, values, scale=1)
    # On a CPU, the fused kernel takes three times as long at this size, and a softmax is slow along a short last axis.
    return (keys @ queries.transpose(2, 3)).softmax(2).transpose(2, 3) @ values


class _EncoderLayer(nn.Module):
    def __init__(self, layer: Any, is_last: bool, dtype: torch.dtype) -> None:
        super().__init__()
        attention, self._heads, self._is_last = layer.self_attn, layer.self_attn.num_heads, is_last
        self.qkv = _qkv(attention, 3, dtype)
        layer.to(dtype)
        self.norms = nn.ModuleList([layer.norm1, layer.norm2])
        self.out_projection = Affine(attention.out_proj.weight, attention.out_proj.bias)
        self.widen = Affine(layer.linear1.weight, layer.linear1.bias, relu=True)
        self.narrow = Affine(layer.linear2.weight, layer.linear2.bias)

    def forward(self, tokens: Tensor) -> Tensor:  # (B, 33, 128); from the last layer (B, 8, 128)
        queries, keys, values = (
            self.qkv(self.norms[0](tokens)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        )
        if self._is_last:  # the class token is dropped, so it needs no query
            queries, tokens = queries[:, :, 1:], tokens[:, 1:]
        attended = _attend(queries.contiguous(), keys.contiguous(), values.contiguous())
        tokens = self.out_projection(attended.transpose(1, 2).flatten(2)).add_(tokens)
        hidden = self.widen(self.norms[1](tokens))
        return (
            self.narrow(_to_grid(hidden)).add_(_to_grid(tokens)) if self._is_last else self.narrow(hidden).add_(tokens)
        )


class _MeanAttention(nn.Module):
    """The mean over the steps of self-attention. Averaging the weights first leaves one value for each head."""

    def __init__(self, attention: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._heads, width = attention.num_heads, attention.embed_dim
        weight, bias, out = attention.in_proj_weight, attention.in_proj_bias, attention.out_proj
        self.qkv = _qkv(attention, 2, dtype)
        self._values = weight[2 * width :].view(self._heads, -1, width).transpose(1, 2).to(dtype).contiguous()
        self.out_projection = Affine(out.weight.to(dtype), (out.bias + out.weight @ bias[2 * width :]).to(dtype))

    def forward(self, grid: Tensor) -> Tensor:  # (B, 8, C) -> (B, C)
        queries, keys = self.qkv(grid).unflatten(2, (2, self._heads, -1)).permute(2, 0, 3, 1, 4)
        affinities = (keys.contiguous() @ queries.contiguous().transpose(2, 3)).float()
        pooled = (
            affinities.permute(2, 0, 1, 3).softmax(0).mean(3).permute(1, 2, 0).to(grid.dtype) @ grid
        )  # (B, heads, C)
        return self.out_projection((pooled.transpose(0, 1) @ self._values).transpose(0, 1).flatten(1))


class TunedTemporal(nn.Module):
    """Takes the layers of `branch`, which must be on its device. It computes in `dtype` and answers in float32."""

    def __init__(self, branch: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._multi_scale = dtype, branch.multi_scale
        self.blocks = nn.ModuleList(_Block(block, dtype) for block in branch.blocks[::2])
        self.fine, self.norm = _Recurrent(branch.fine_gru, dtype), branch.norm.to(dtype)
        self.attention = _MeanAttention(branch.attention, dtype)
        if branch.multi_scale:
            strided = _Convolution(branch.strided[0].weight, 2, branch.strided[1], dtype)
            self.coarse = nn.Sequential(strided, _Recurrent(branch.coarse_gru, dtype))
            self.embed = Affine(branch.embed.weight.to(dtype), None)
            self._offsets = torch.cat([branch.class_token, branch.positions + branch.embed.bias], 1).to(dtype)
            layers = (_EncoderLayer(layer, layer is branch.encoder[-1], dtype) for layer in branch.encoder)
            self.encoder = nn.Sequential(*layers)

    def forward(self, flows: Tensor) -> Tensor:  # (B, W, F) -> (B, width)
        flows = flows.to(self._dtype)
        steps = self.blocks[0](flows)
        for block in self.blocks[1:]:
            steps = block(torch.maximum(steps[:, ::2], steps[:, 1::2]))
        paths = [self.fine(steps)]
        if self._multi_scale:
            tokens = self.embed(functional.pad(flows, (0, 0, 1, 0))).add_(self._offsets)
            paths += [_to_grid(self.coarse(flows)), self.encoder(tokens)]
        return self.attention(self.norm(torch.cat(paths, 2))).float()
