import itertools
import random

import pytest
import torch

from glass_torch import check_segments, gemv_segmented_


def call(dtype=torch.int64, device="cpu", **changes):
    """The arguments of three 2 x 3 segments that fill their buffers exactly, with some replaced."""
    arguments = dict(A=18, x=9, y=6, a_offsets=[0, 6, 12], x_offsets=[0, 3, 6], y_offsets=[0, 2, 4], m=2, n=3)
    arguments |= changes
    for name, value in arguments.items():
        if isinstance(value, list):
            arguments[name] = torch.tensor(value, dtype=dtype, device=device)
        elif name in ("A", "x", "y", "s", "s_scale") and isinstance(value, int):
            arguments[name] = torch.zeros(5, value, device=device)
    return arguments


def complaint(**arguments):
    try:
        check_segments(**arguments)
    except ValueError as error:
        return str(error)
    return None


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        dict(a_offsets=[0, 1, 1], x_offsets=[2, 2, 3]),
        dict(y_offsets=[4, 0, 2]),
        dict(y_offsets=[0, 1, 1], accumulate=True),
        dict(s=2, s_offsets=[0, 0, 0], s_scale=3, alpha=2, beta=3),
        dict(a_offsets=[0, 0, 8], ld=4),
        dict(a_offsets=[0, 0, 11], ld=4, row_major=True),
        dict(x=2, x_offsets=[0, 0, 0], y=9, y_offsets=[0, 3, 6], transpose=True),
        dict(a_offsets=[], x_offsets=[], y_offsets=[]),
        dict(m=0, y_offsets=[0, 0, 0]),
    ],
    ids=str,
)
def test_accepts(changes, dtype, device):
    assert complaint(**call(dtype, device, **changes)) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(a_offsets=[0, -1, 12]), "segment 1 addresses A[-1:5], but A has 18 elements"),
        (dict(a_offsets=[0, 6, 13]), "segment 2 addresses A[13:19]"),
        (dict(x_offsets=[7, 3, 6]), "segment 0 addresses x[7:10]"),
        (dict(y_offsets=[0, 2, 5]), "segment 2 addresses y[5:7]"),
        (dict(s=2, s_offsets=[0, 1, 0], s_scale=3), "segment 1 addresses s[1:3]"),
        (dict(a_offsets=[0, 0, 9], ld=4), "segment 2 addresses A[9:19]"),
        (dict(a_offsets=[0, 0, 12], ld=4, row_major=True), "segment 2 addresses A[12:19]"),
        (dict(transpose=True, accumulate=True), "segment 2 addresses y[4:7]"),
        (dict(y_offsets=[4, 0, 3]), "segment 2 writes y[3:5], which overlaps the run of segment 0"),
        (dict(y_offsets=[0, 0, 4], a_offsets=[0, 6, 99]), "segment 1 writes"),
        (dict(y_offsets=[0, 2, 2], a_offsets=[0, 99, 0]), "segment 1 addresses A"),
        (dict(a_offsets=[0, 2**63 - 1, 0]), "segment 1 addresses A"),
        (dict(ld=2**63 - 1), "segment 0 addresses A"),
        (dict(m=2**62, n=2**62), "segment 0 addresses A"),
        (dict(x_offsets=[0, 3]), "x_offsets must have the length of a_offsets, 3, but got 2"),
        (dict(y_offsets=torch.zeros(3)), "y_offsets must be 1-D and int32 or int64"),
        (dict(a_offsets=[[0, 6, 12]]), "a_offsets must be 1-D"),
        (dict(x=torch.tensor(0.0)), "x must have shape (*, length)"),
        (dict(s=2), "all together or not at all"),
        (dict(s=2, s_offsets=[0, 0, 0], s_scale=2), "s_scale must have shape (*, 3)"),
        (dict(ld=1), "ld must be at least m=2"),
        (dict(ld=2, row_major=True), "ld must be at least n=3"),
        (dict(m=-1), "must not be negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses(changes, message, device):
    assert message in complaint(**call(device=device, **changes))


def test_int32_offsets_do_not_wrap():
    A = torch.zeros(1).expand(2**31 + 4)
    assert "segment 1 addresses A" in complaint(**call(torch.int32, A=A, a_offsets=[0, 2**31 - 1, 0]))
    assert complaint(**call(torch.int32, A=A, a_offsets=[0, 2**31 - 2, 0])) is None


def test_one_buffer_matters_only_in_place():
    buffer = torch.zeros(9)
    assert complaint(**call(x=buffer, y=buffer)) is None
    assert complaint(**call(x=buffer, y=buffer.clone(), in_place=True)) is None
    assert "segment 0 reads" in complaint(**call(x=buffer, y=buffer, in_place=True))


def test_shifted_views_of_one_buffer():
    buffer = torch.zeros(15)
    assert complaint(**call(x=buffer[6:], y=buffer[:6], in_place=True)) is None
    message = complaint(**call(x=buffer[5:14], y=buffer[:6], in_place=True))
    assert "segment 0 reads elements of x that segment 2 overwrites" in message


def test_first_bad_segment_agrees_with_sets_of_elements():
    generator = random.Random(0)
    buffer = torch.zeros(60)
    for _ in range(300):
        x_offsets, y_offsets = ([generator.randrange(57) for _ in range(4)] for _ in "xy")
        reads = [set(range(start, start + 3)) for start in x_offsets]
        writes = [set(range(start, start + 2)) for start in y_offsets]
        pairs = itertools.product(range(4), repeat=2)
        bad = [k for k, j in pairs if reads[k] & writes[j] or (j < k and writes[k] & writes[j])]

        offsets = dict(a_offsets=[0] * 4, x_offsets=x_offsets, y_offsets=y_offsets)
        message = complaint(**call(x=buffer, y=buffer, in_place=True, **offsets))
        assert message.startswith(f"check_segments: segment {min(bad)} ") if bad else message is None


def test_it_refuses_exactly_the_overlaps_that_the_cpu_operator_does(device):
    generator, verdicts = random.Random(0), set()

    def view():
        strides = generator.choice([0, 1, 8, 9, 16]), generator.choice([1, 1, 2, 3])
        return (3, 8), strides, generator.randrange(20)

    for _ in range(500):
        x, y = view(), view()
        offsets = dict(
            a_offsets=[0, 0], x_offsets=[generator.randrange(6), 5], y_offsets=[0, generator.randrange(7)]
        )

        def arguments(device, x=x, y=y, offsets=offsets):
            buffer = torch.zeros(80, device=device)
            return call(
                device=device,
                A=torch.zeros(6, device=device),
                x=buffer.as_strided(*x),
                y=buffer.as_strided(*y),
                **offsets,
            )

        try:
            gemv_segmented_(**arguments("cpu"))
            is_valid = True
        except RuntimeError:
            is_valid = False
        assert (complaint(**arguments(device), in_place=True) is None) == is_valid, (x, y, offsets)
        verdicts.add(is_valid)
    assert verdicts == {False, True}


def test_an_overlap_across_items(device):
    buffer = torch.zeros(6, 9, device=device)
    assert "segment 0 reads" in complaint(**call(device=device, x=buffer[:-1], y=buffer[1:], in_place=True))
    assert "overlaps A" in complaint(**call(device=device, A=buffer.flatten(), y=buffer[1:], in_place=True))
