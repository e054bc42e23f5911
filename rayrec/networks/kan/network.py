"""PSD-KAN: the residual network of the HERD PSD paper's Table 2 and Figures 6 and 7."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from rayrec.networks.kan import cpu
from rayrec.networks.kan.layer import KANLayer, suits_kernels, through_kernels

HIDDEN = 100
WIDTH = 200
HEAD = (WIDTH, 100, 100, 50, 1)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, splines: bool) -> None:
        super().__init__()
        layer = KANLayer if splines else nn.Linear
        self.splines = splines
        self.first = layer(inputs, HIDDEN)
        self.second = layer(HIDDEN, WIDTH)
        self.shortcut = nn.Linear(inputs, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x)
        y: Tensor = self.second(hidden if self.splines else hidden.relu()) + self.shortcut(x).relu()
        return y


class ResidualNetwork(nn.Module):
    """Scaled inputs (n, inputs) to one value each (n,). Without `splines`, it is the paper's MLP."""

    def __init__(self, inputs: int, splines: bool = True) -> None:
        super().__init__()
        self.inputs, self.splines = inputs, splines
        self.blocks = nn.Sequential(ResidualBlock(inputs, splines), ResidualBlock(WIDTH, splines))
        self.head = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(HEAD))

    def forward(self, x: Tensor) -> Tensor:
        parameters = list(self.parameters())
        if self.splines and suits_kernels(x, self.inputs, parameters[0]):
            return through_kernels(cpu.network, x, *parameters)[:, 0]
        return self.layer_by_layer(x)

    def layer_by_layer(self, x: Tensor) -> Tensor:
        """The same values on any device. On a CPU, torch's cost per operation slows a small batch by a fifth."""
        x = self.blocks(x)
        # The last layer stays linear: the paper's leaky ReLU there would squash negative positions.
        *hidden, last = self.head
        for layer in hidden:
            x = leaky_relu(layer(x), cpu.LEAK)
        y: Tensor = last(x)
        return y[:, 0]
