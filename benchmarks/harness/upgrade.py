"""Converts runs that version 0.1 saved, when each suite had its own format. Both sides are parsed JSON."""

from typing import Any

Json = dict[str, Any]


def upgraded(old: Json) -> Json:
    if "terabytes_per_second" in old:
        return of_scopes(old, "python -m benchmarks.scopes run")
    if "latencies" in old:
        suite = "sweep" if "benchmarks.sweep" in old["command"] else "operators"
        results = [*map(_of_case, old["results"]), *map(_of_latency, old["latencies"])]
    else:
        suite = "models"
        results = [_of_example(each, backward) for each in old["results"] for backward in (False, True)]
    environment = dict(old["environment"])
    names = {"glass_torch": "glass_version", "PyTorch": "torch_version", "Python": "python_version"}
    environment["versions"] = {name: environment.pop(key) for name, key in names.items()}
    return {"suite": suite, "command": old["command"], "environment": environment, "results": results}


def of_scopes(output: Json, command: str) -> Json:
    """That suite saved what its main.cu prints, which did not yet have the batch."""
    results: dict[str, Json] = {}
    for row in output["results"]:
        case = f"{row['routine']} f32 {row.get('batch', 1)} {row['n']}x{row['n']}"
        result = results.setdefault(case, {"case": case, "floor_us": row["floor_microseconds"]})
        result.setdefault("times_us", {})[f"{row['scope']}, {row['access']}"] = row["microseconds"]
    environment = {
        "device": output["device"],
        "cuda_version": output["cuda"],
        "bandwidth_bytes_per_s": round(output["terabytes_per_second"] * 1e12),
    }
    return {"suite": "scopes", "command": command, "environment": environment, "results": [*results.values()]}


def _of_case(old: Json) -> Json:
    return {"group" if key == "axis" else key: value for key, value in old.items()}


def _of_latency(old: Json) -> Json:
    case = old["call"] + (" backward" if old["mode"] == "with backward" else "")
    times = {"glass": old["glass_us"], "eager": old["pytorch_us"], "x + x": old["add_us"]}
    return {"case": case, "group": old["mode"], "times_us": times}


def _of_example(old: Json, backward: bool) -> Json:
    passes = "forward and backward" if backward else "forward"
    return {
        "case": f"{old['example']} f32 {old['batch']}" + (" backward" if backward else ""),
        "group": old["size"],
        "times_us": {variant_of(name): times[passes] for name, times in old["times_us"].items()},
        "errors": {variant_of(name): error for name, error in old["errors"].items()},
    }


def variant_of(name: str) -> str:
    """An example's baseline was called its twin."""
    return name.replace("twin", "baseline")
