"""WS-DEC at the `released` sizes in PyTorch, as a speed baseline with random weights.

It uses `nn.GRU`, and computes one context for each caption.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

N_ANCHORS = 15
PaddedBatch = tuple[Tensor, Tensor]


def pad_batch(sequences: Sequence[np.ndarray]) -> PaddedBatch:
    """Return `sequences` as a padded tensor (batch, steps, ...), and their lengths."""
    tensors = [torch.from_numpy(sequence) for sequence in sequences]
    return pad_sequence(tensors, batch_first=True), torch.tensor(list(map(len, tensors)))


class Encoder(nn.Module):
    """Two GRU layers, over packed or padded sequences."""

    def __init__(self, n_inputs: int, H: int, residual: bool, packed: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.GRU(n, H, batch_first=True) for n in (n_inputs, H))
        self.shortcut = nn.Linear(n_inputs, H, bias=False) if residual else None
        self.dropout, self.packed = nn.Dropout(0.3), packed

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        states = [x]
        for depth, gru in enumerate(self.layers):
            h = self.dropout(states[-1]) if depth else x
            if self.packed:
                h = gru(pack_padded_sequence(h, lengths.cpu(), True, enforce_sorted=False))[0]
                states.append(pad_packed_sequence(h, batch_first=True)[0])
            else:
                states.append(gru(h)[0])
        outputs = states[-1] + self.shortcut(x) if self.shortcut else states[-1]
        return outputs, torch.stack(states[1:])


class Model(nn.Module):
    """The captioner g, the localizer l, and their optimizers."""

    def __init__(self, n_features: int, H: int, n_tokens: int, packed: bool) -> None:
        super().__init__()
        self.g_video, self.l_video = (Encoder(n_features, H, True, packed) for _ in range(2))
        self.g_words, self.l_words = (nn.Embedding(n_tokens, H) for _ in range(2))
        self.decoder = nn.GRU(4 * H, H, 2, batch_first=True, dropout=0.3)
        self.output, self.text = nn.Linear(H, n_tokens), Encoder(H, H, False, packed)
        self.queries = nn.ModuleList(nn.Linear(2 * H, H, bias=False) for _ in range(2))
        self.norms, self.fc = (
            nn.ModuleList(nn.BatchNorm1d(H) for _ in range(2)),
            nn.Linear(2 * H, H),
        )
        first, second = (
            [nn.Linear(3 * H, 3 * H, bias=False), nn.BatchNorm1d(3 * H), nn.ReLU()]
            for _ in range(2)
        )
        self.head = nn.Sequential(*first, nn.Dropout(0.3), *second, nn.Linear(3 * H, 3 * N_ANCHORS))
        self.anchors = torch.rand(N_ANCHORS, 2) / 2 + 0.25
        self.pretraining_optimizer, self.cycle_optimizer = (
            torch.optim.SGD(self.parameters(), 1e-3, 0.8, weight_decay=1e-4, fused=True)
            for _ in range(2)
        )

    def pretrain(self, V: PaddedBatch, C: PaddedBatch) -> None:
        """Take one step on L_c with the fake proposal."""
        self.train()
        self._take_step(
            self.pretraining_optimizer,
            self._run_teacher_forcing(V, C, torch.tensor([[0.5, 1.0]]).expand(len(V[1]), 2))[0],
        )

    def cycle(self, V: PaddedBatch, C: PaddedBatch) -> None:
        """Take one step on L_c + L_s."""
        self.train()
        video, identity = (*self.l_video(*V), V[1]), torch.arange(len(V[1]))
        S = self._localize_sentences(video, identity, *C)
        S = S + 0.01 * (2 * torch.rand_like(S) - 1)
        L_c, words = self._run_teacher_forcing(V, C, S)
        S_2 = self._localize_sentences(video, identity, torch.cat([C[0][:, :1], words], 1), C[1])
        self._take_step(self.cycle_optimizer, L_c + mse_loss(S_2, S.detach()) / 100)

    @torch.inference_mode()
    def caption(self, V: PaddedBatch, rounds: int) -> Tensor:
        """Caption 15 segments of each video; then, `rounds` times, localize and caption S_2."""
        self.eval()
        video_index, S = (
            torch.arange(len(V[1])).repeat_interleave(N_ANCHORS),
            self.anchors.repeat(len(V[1]), 1),
        )
        g_video = (*self.g_video(*V), V[1])
        C = self._run_beam_search(*self._compute_decoder_inputs(g_video, video_index, S))
        for _ in range(rounds):
            lengths = torch.full((len(C),), C.shape[1])
            S = self._localize_sentences((*self.l_video(*V), V[1]), video_index, C, lengths)
            C = self._run_beam_search(*self._compute_decoder_inputs(g_video, video_index, S))
        return C

    def _take_step(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def _compute_decoder_inputs(
        self, video: tuple[Tensor, ...], video_index: Tensor, S: Tensor
    ) -> tuple[Tensor, Tensor]:
        v, states, lengths = video
        t, T, (c, w) = torch.arange(v.shape[1]), lengths[video_index, None], S.T[:, :, None]
        alpha, beta = (torch.sigmoid(0.1 * (t - T * edge)) for edge in (c - w / 2, c + w / 2))
        masks = torch.stack([1 - alpha, alpha - beta, beta], 1) * (t < T)[:, None]
        masks = masks / (masks.sum(2, keepdim=True) + 1e-4)
        context = masks.view(len(v), -1, len(t)) @ v
        end = (T * (c + w / 2).clamp(0, 1 - 1e-4)).long()[:, 0]
        return context.view(len(video_index), 1, -1), states[:, video_index, end]

    def _run_decoder(self, tokens: Tensor, context: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([self.g_words(tokens), context.expand(-1, tokens.shape[1], -1)], 2)
        h, state = self.decoder(x, state)
        return self.output(h), state

    def _run_teacher_forcing(
        self, V: PaddedBatch, C: PaddedBatch, S: Tensor
    ) -> tuple[Tensor, Tensor]:
        decoder_inputs = self._compute_decoder_inputs(
            (*self.g_video(*V), V[1]), torch.arange(len(S)), S
        )
        logits, _ = self._run_decoder(C[0][:, :-1], *decoder_inputs)
        targets = C[0][:, 1:].masked_fill(torch.arange(1, C[0].shape[1]) >= C[1][:, None], -100)
        loss = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
        return loss / len(S), logits.argmax(2)

    def _run_beam_search(
        self, context: Tensor, state: Tensor, beam_size: int = 3, max_words: int = 20
    ) -> Tensor:
        n = len(context)
        tokens, score, caption_index = (
            torch.zeros(n, 1, dtype=torch.long),
            torch.zeros(n, 1),
            torch.arange(n),
        )
        for _ in range(max_words):
            logits, state = self._run_decoder(tokens[:, -1:], context[caption_index], state)
            n_beams, n_tokens = score.shape[1], logits.shape[2]
            totals = score[:, :, None] + logits.log_softmax(2).view(n, n_beams, n_tokens)
            score, top = totals.view(n, -1).topk(beam_size)
            parent = (top // n_tokens + n_beams * torch.arange(n)[:, None]).flatten()
            tokens = torch.cat([tokens[parent], (top % n_tokens).view(-1, 1)], 1)
            state, caption_index = state[:, parent], caption_index[parent]
        return tokens[::beam_size]

    def _localize_sentences(
        self, video: tuple[Tensor, ...], video_index: Tensor, C: Tensor, lengths: Tensor
    ) -> Tensor:
        text, identity = (*self.text(self.l_words(C), lengths), lengths), torch.arange(len(C))
        attended = []
        for i, (source, (other, index)) in enumerate(
            [(text, (video, video_index)), (video, (text, identity))]
        ):
            summary = torch.cat(list(other[1][:, index, other[2][index] - 1]), 1)
            f, _, n = source
            q = self.queries[i](summary).view(len(f), -1, f.shape[2]) / summary.shape[1] ** 0.5
            scores = (q @ f.mT).masked_fill(torch.arange(f.shape[1]) >= n[:, None, None], -1e30)
            attended.append(self.norms[i]((scores.softmax(2) @ f).flatten(0, 1)))
        x, y = attended
        out = self.head(torch.cat([self.fc(torch.cat([x, y], 1)), x * y, x + y], 1))
        best = out[:, :N_ANCHORS].argmax(1)
        return (
            self.anchors[best]
            + 0.3 * out[:, N_ANCHORS:].view(-1, N_ANCHORS, 2)[identity, best].sigmoid()
        )
