"""A Tenon run repeated in PyTorch, tuned as an expert would.

The data stays on the device, optimizers are fused, denormals are flushed, convolutions are
channels-last, and on a GPU each step can be one CUDA graph replay. It does a little less than
Tenon: no training metrics, validation loss, schedule or files.
"""

from collections.abc import Callable

import torch
import workload
from torch import nn
from torch.nn.functional import cross_entropy
from workload import Layer, Workload, pair


def modules(layer: Layer) -> list[nn.Module]:
    match layer["type"]:
        case "linear":
            return [nn.Flatten(), nn.Linear(*reversed(layer["weight"]))]
        case "conv2d":
            filters, channels, *kernel = layer["weight"]
            stride, padding = pair(layer["stride"]), pair(layer["padding"])
            return [nn.Conv2d(channels, filters, tuple(kernel), stride, padding)]
        case "max_pool":
            return [nn.MaxPool2d(pair(layer["size"]), pair(layer.get("stride") or layer["size"]))]
        case "relu":
            return [nn.ReLU(inplace=True)]
        case "tanh":
            return [nn.Tanh()]
        case "dropout":
            return [nn.Dropout(layer["rate"])]
        case "dropout2d":
            return [nn.Dropout2d(layer["rate"])]
        case "flatten":
            return [nn.Flatten()]
    raise ValueError(f"no such layer: {layer['type']}")


def network(work: Workload) -> nn.Module:
    net = nn.Sequential(*(module for layer in work.layers for module in modules(layer)))
    for module in net:
        if work.init != "uniform" and hasattr(module, "weight"):
            gain = 2 if work.init == "he_normal" else 1
            nn.init.normal_(module.weight, std=(gain / module.weight[0].numel()) ** 0.5)
            nn.init.zeros_(module.bias)
    return net


def optimizer(work: Workload, net: nn.Module, gpu: bool) -> torch.optim.Optimizer:
    settings = dict(work.optimizer)
    kind = settings.pop("type")
    if kind == "adam":
        return torch.optim.Adam(net.parameters(), **settings, fused=True, capturable=gpu)
    if kind == "sgd":
        return torch.optim.SGD(net.parameters(), **settings, fused=True)
    return torch.optim.Adadelta(net.parameters(), **settings, foreach=True, capturable=gpu)


def capture(step: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Makes three extra updates to warm up, before the first epoch."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def main() -> None:
    args = workload.parser(__doc__, ["eager", "graph", "compile"]).parse_args()
    work = workload.read_workload(args.run)
    gpu = args.device == "cuda"

    torch.set_flush_denormal(True)  # before any worker thread starts, so that they inherit it
    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    x, y, test_x, test_y = (
        torch.from_numpy(array).to(args.device)
        for split in ("train", "t10k")
        for array in work.load(split)
    )
    net = network(work).to(args.device, memory_format=torch.channels_last)
    opt = optimizer(work, net, gpu)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return cross_entropy(net(x[rows]), y[rows])

    full_batch_loss = torch.compile(loss) if args.mode == "compile" else loss

    def step(rows: torch.Tensor) -> None:
        opt.zero_grad()
        (full_batch_loss if len(rows) == work.batch else loss)(rows).backward()
        opt.step()

    graph_rows = torch.arange(work.batch, device=args.device)
    graph = capture(lambda: step(graph_rows)) if gpu and args.mode != "eager" else None

    def run_epoch(_: int) -> float:
        net.train()
        for rows in torch.randperm(len(x), device=args.device).split(work.batch):
            if graph is not None and len(rows) == work.batch:
                graph_rows.copy_(rows)
                graph.replay()
            else:
                step(rows)
        net.eval()
        with torch.no_grad():
            parts = test_x.split(1000 if gpu else 250)
            guesses = torch.cat([net(part).argmax(1) for part in parts])
        return float((guesses == test_y).float().mean())

    workload.report(torch.__version__.partition("+")[0], args.epochs, run_epoch)


if __name__ == "__main__":
    main()
