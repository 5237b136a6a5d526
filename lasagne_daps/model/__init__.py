"""The DAPs network: its windows and step inputs, the LSTM (Eq. 1), the heads and the loss (Eq. 2).

`similarity`, `anchor_head` and `iou_losses` are used only by the `tuned` recipe. `released_losses`
has the released code's variants of Eq. 2.
"""
