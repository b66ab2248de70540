"""One step of each library, through its own interface. A library is imported only when its step is built."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, distributions


@dataclass(frozen=True)
class Step:
    """A forward pass, and the gradients of its outputs if there are ``leaves``."""

    forward: Callable[[], Sequence[Tensor]]
    leaves: Sequence[Tensor] = ()
    # Puts the results in the form in which they are checked. It is not timed.
    comparable: Callable[[list[Tensor]], list[Tensor]] = list
    # What they are checked against, where PyTorch's own float32 results are too inaccurate.
    reference: Callable[[], list[Tensor]] | None = None

    def __call__(self) -> list[Tensor]:
        outputs = list(self.forward())
        if not self.leaves:
            return outputs
        # A sum of squares would have no gradient for a rotation.
        loss = sum(output.sin().sum() for output in outputs)
        return [*outputs, *torch.autograd.grad(loss, self.leaves)]  # type: ignore[arg-type]


class Workload(NamedTuple):
    build: Callable[[int, torch.device], Step]
    package: str
    large_batch: int
    small_batch: int
    cpu_batch: int  # This replaces the large batch on a CPU.
    dtype: str = "f32"

    def batch(self, size: str, device: torch.device) -> int:
        if device.type == "cuda":
            return self.large_batch if size == "large" else self.small_batch
        return self.cpu_batch if size == "large" else 8


def _covariances(count: int, order: int, device: torch.device) -> Tensor:
    root = torch.randn(count, order, order, device=device)
    half = root @ root.mT / (2 * order)
    return half + half.mT + torch.eye(order, device=device)


def _smoother(tracks: int, device: torch.device) -> Step:
    """Filters six frames of 3-D tracks at constant velocity, and smooths them."""
    import torch_kf.ckf

    kalman = torch_kf.ckf.constant_kalman_filter(1.0, 0.5, dim=3, order=1).to(device)
    prior = torch_kf.GaussianState(torch.randn(tracks, 6, 1, device=device), _covariances(tracks, 6, device))
    frames = torch.randn(6, tracks, 3, 1, device=device)

    def forward() -> list[Tensor]:
        states = kalman.rts_smooth(kalman.filter(prior, frames, return_all=True))
        return [states.mean, states.covariance]

    return Step(forward)


def _lqr(systems: int, device: torch.device) -> Step:
    """Learns the cost of a regulator with 12 states and 4 controls, over 5 steps."""
    import pypose

    identity = torch.eye(12, device=device).repeat(systems, 1, 1)
    control = 0.3 * torch.randn(systems, 12, 4, device=device)
    dynamics = identity + 0.05 * torch.randn_like(identity)
    system = pypose.module.LTI(dynamics, control, identity, torch.zeros_like(control)).to(device)
    quadratic = _covariances(systems, 16, device).requires_grad_()
    linear = torch.randn(systems, 16, device=device, requires_grad=True)
    state = torch.randn(systems, 12, device=device)
    return Step(lambda: pypose.module.LQR(system, quadratic, linear, 5)(state)[:2], [quadratic, linear])


def _pose_graph(edges: int, device: torch.device) -> Step:
    """The residuals of a pose graph on SE(3). The library's backward pass is hand-written."""
    import pypose

    source, target, measured = (0.4 * torch.randn(edges, 6, device=device) for _ in range(3))
    inverse = pypose.se3(measured).Exp().Inv()

    def forward() -> list[Tensor]:
        return [(inverse @ pypose.se3(source).Exp().Inv() @ pypose.se3(target).Exp()).Log().tensor()]

    return Step(forward, [source.requires_grad_(), target.requires_grad_()])


def _jacobian(poses: int, device: torch.device) -> Step:
    """The end pose and the Jacobian of an arm with 7 joints."""
    import pytorch_kinematics

    parts = ['<link name="link0"/>']
    for joint in range(7):
        axis = "0 1 0" if joint % 2 else "0 0 1"
        parts += [
            f'<link name="link{joint + 1}"/>',
            f'<joint name="joint{joint}" type="revolute"><origin xyz="0 0 0.2"/><axis xyz="{axis}"/>',
            f'<parent link="link{joint}"/><child link="link{joint + 1}"/>',
            '<limit lower="-2.9" upper="2.9" effort="1" velocity="1"/></joint>',
        ]
    urdf = f'<robot name="arm">{"".join(parts)}</robot>'
    arm = pytorch_kinematics.build_serial_chain_from_urdf(urdf, "link7").to(device=device)
    angles = torch.randn(poses, 7, device=device)
    return Step(lambda: arm.jacobian(angles, ret_eef_pose=True))


def _registration(skeletons: int, device: torch.device) -> Step:
    """Rigidly aligns sets of 17 points, as a Procrustes loss does."""
    import roma

    points = torch.randn(skeletons, 17, 3, device=device, requires_grad=True)
    targets = points.detach().roll(1, -1) + 0.1 * torch.randn_like(points)
    return Step(lambda: roma.rigid_points_registration(points, targets), [points])


def _two_views(pairs: int, device: torch.device) -> Step:
    """A fundamental matrix for each set of 16 matches, and the matches' points in space."""
    from kornia.geometry import find_fundamental, triangulate_points

    corner, extent = torch.tensor([[-2, -2, 3], [4, 4, 3]], device=device)
    points = corner + extent * torch.rand(pairs, 16, 3, device=device)
    left = torch.eye(3, 4, device=device).repeat(pairs, 1, 1)
    right = left + 0.02 * torch.randn_like(left)
    right[:, 0, 3] += 1

    def project(camera: Tensor) -> Tensor:
        rays = points @ camera[..., :3].mT + camera[:, None, :, 3]
        return rays[..., :2] / rays[..., 2:] + 1e-3 * torch.randn(pairs, 16, 2, device=device)

    def solve(left: Tensor, right: Tensor, *matches: Tensor) -> list[Tensor]:
        return [find_fundamental(*matches), triangulate_points(left, right, *matches)]

    inputs = left, right, project(left), project(right)
    return Step(
        lambda: solve(*inputs),
        # A fundamental matrix has no scale. kornia's comes from an element that is nearly 0 here.
        comparable=lambda results: [results[0] / results[0][:, 2:, 1:2], results[1]],
        reference=lambda: [result.float() for result in solve(*map(Tensor.double, inputs))],
    )


@contextlib.contextmanager
def _float64_defaults(device: torch.device) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with device:
            yield
    finally:
        torch.set_default_dtype(previous)


def _stiffness(elements: int, device: torch.device) -> Step:
    """The stiffness matrices of a cube of hexahedra. The library uses the default dtype and device."""
    from torchfem import Solid
    from torchfem.materials import IsotropicElasticity3D
    from torchfem.mesh import cube_hexa

    nodes_along_edge = round(elements ** (1 / 3)) + 1
    with _float64_defaults(device):
        solid = Solid(*cube_hexa(*[nodes_along_edge] * 3), IsotropicElasticity3D(1000.0, 0.3))
    return Step(_float64_defaults(device)(lambda: [solid.k0()]))


def _gaussian_processes(processes: int, device: torch.device) -> Step:
    """Trains independent exact Gaussian processes of 24 points each."""
    import gpytorch

    batch = torch.Size([processes])
    inputs = torch.randn(processes, 24, 3, device=device)
    targets = inputs.sum(-1).sin()

    class Regression(gpytorch.models.ExactGP):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
            radial = gpytorch.kernels.RBFKernel(ard_num_dims=3, batch_shape=batch)
            self.kernel = gpytorch.kernels.ScaleKernel(radial, batch_shape=batch)

        def forward(self, x: Tensor) -> object:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    model = Regression().to(device)
    log_likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return Step(lambda: [log_likelihood(model(inputs), targets)], list(model.parameters()))


def _mixture(points: int, device: torch.device) -> Step:
    """Trains a mixture of 16 full-covariance Gaussians in 8 dimensions."""
    data, logits = torch.randn(points, 8, device=device), torch.zeros(16, device=device)
    means = torch.randn(16, 8, device=device, requires_grad=True)
    covariances = _covariances(16, 8, device).requires_grad_()

    def forward() -> list[Tensor]:
        components = distributions.MultivariateNormal(means, covariances)
        mixture = distributions.MixtureSameFamily(distributions.Categorical(logits=logits), components)
        return [mixture.log_prob(data)]

    return Step(forward, [means, covariances])


def _edge_convolution(edges: int, device: torch.device) -> Step:
    """Trains a message-passing layer that makes a 32 x 32 matrix for each edge."""
    from torch_geometric.nn import NNConv

    to_matrix = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32 * 32))
    layer = NNConv(32, 32, to_matrix, aggr="mean").to(device)
    nodes = torch.randn(edges // 2, 32, device=device, requires_grad=True)
    ends, features = (
        torch.randint(len(nodes), (2, edges), device=device),
        torch.randn(edges, 4, device=device),
    )
    return Step(lambda: [layer(nodes, ends, features)], [nodes, *layer.parameters()])


def _spd_manifold(pairs: int, device: torch.device) -> Step:
    """The distances between 8 x 8 covariances, and a step of each towards the other."""
    import geoopt

    manifold = geoopt.SymmetricPositiveDefinite()
    start, end = _covariances(pairs, 8, device), _covariances(pairs, 8, device)
    return Step(lambda: [manifold.dist(start, end), manifold.retr(start, 0.1 * manifold.logmap(start, end))])


WORKLOADS = {
    "smoother": Workload(_smoother, "torch-kf", 200_000, 256, 8192),
    "lqr": Workload(_lqr, "pypose", 32_768, 64, 2048),
    "pose_graph": Workload(_pose_graph, "pypose", 500_000, 1024, 8192),
    "jacobian": Workload(_jacobian, "pytorch-kinematics", 100_000, 256, 4096),
    "registration": Workload(_registration, "roma", 100_000, 256, 2048),
    "two_views": Workload(_two_views, "kornia", 8192, 64, 256),
    "stiffness": Workload(_stiffness, "torch-fem", 110_592, 512, 2197, "f64"),
    "gaussian_processes": Workload(_gaussian_processes, "gpytorch", 16_384, 32, 512),
    "mixture": Workload(_mixture, "torch", 100_000, 256, 2048),
    "edge_convolution": Workload(_edge_convolution, "torch-geometric", 200_000, 2048, 1024),
    "spd_manifold": Workload(_spd_manifold, "geoopt", 16_384, 64, 2048),
}
