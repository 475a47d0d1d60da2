"""The advice, in plain words."""

from loaderbench.disk import format_bytes
from loaderbench.records import Json
from loaderbench.report.phrases import format_duration, format_interval, format_rate

BOTTLENECKS = {"CPU": "the CPU", "storage": "storage", "consumer": "the model's step, not the loader"}
WHY_KEEP = {"fed": "it already keeps the accelerator fed", "tie": "nothing was measurably faster"}


def advice_text(advice: Json) -> str:
    if not advice["loader"]:
        return "\n".join(["No loader finished a run.", *_left_out(advice)])
    if advice["keep_plain_pytorch"]:
        headline = (
            f"Keep the plain PyTorch DataLoader, with {advice['workers']} workers: {WHY_KEEP[advice['why_keep']]}."
        )
    else:
        headline = f"Use {_name(advice)}."
    whole, interval = advice["whole"], format_interval(advice["ci_low"], advice["ci_high"])
    facts = {
        "Speed": f"{format_rate(advice['samples_per_s'])} samples/s ({interval})",
        "Ties with": "; ".join(f"{_name(tie)} ({format_rate(tie['samples_per_s'])})" for tie in advice["ties"]),
        "Gain": _gain(advice),
        "Accelerator": _accelerator(advice),
        "Bottleneck": BOTTLENECKS[advice["bottleneck"]],
        "One epoch": f"{format_duration(advice['epoch_s'])} for all {whole['samples']:,} images",
        "Conversion": _conversion(advice),
        "Measured on": f"{advice['sample']:,} images, as {whole['encoding'].upper()}; {advice['hardware']}",
        "Emulated": advice["synthetic"].replace("emulated ", "the "),
    }
    if advice["share_of_ceiling"] > 0:
        facts["Bottleneck"] += f"; this is {advice['share_of_ceiling']:.0%} of the machine's ceiling"
    lines = [headline, "", *(f"  {label:12} {text}" for label, text in facts.items() if text)]
    remarks = [*(f"Warning: {warning}." for warning in advice["warnings"]), *_left_out(advice)]
    return "\n".join([*lines, *([""] if remarks else []), *remarks])


def _name(candidate: Json) -> str:
    return f"{candidate['loader']}, {candidate['recipe']} recipe, {candidate['workers']} workers"


def _gain(advice: Json) -> str:
    if not (gain := advice["gain"]):
        return ""
    interval = f"95%: {gain['low']:.1f} to {gain['high']:.1f}" if gain["low"] > 0 else "too few repeats for an interval"
    return f"{gain['value']:.1f}× a plain DataLoader's {format_rate(advice['plain_samples_per_s'])} ({interval})"


def _accelerator(advice: Json) -> str:
    if advice["accelerator_busy"] is None:
        return "not known; give --model or --step-ms"
    text = f"{advice['accelerator_busy']:.0%} busy"
    text += f" ({advice['plain_accelerator_busy']:.0%} with a plain DataLoader)" if advice["gain"] else ""
    if advice["real_model"] and advice["device"] == "cpu":
        text += f"; {advice['consumer']} ran on the CPU, so give --step-ms to ask about a GPU"
    return text


def _conversion(advice: Json) -> str:
    if not advice["disk_bytes"]:
        return "none; it reads your files as they are"
    text = f"{format_duration(advice['conversion_s'])} and {format_bytes(advice['disk_bytes'])}"
    if against := advice["pays_off_against"]:
        epochs = advice["pays_off_after_epochs"]
        text += f"; pays off after {epochs} epoch{'s' * (epochs > 1)}" if epochs else "; doesn't pay off"
        text += f", against {against['loader']} on your files"
    return text


def _left_out(advice: Json) -> list[str]:
    reasons: dict[str, dict[str, None]] = {}
    for cell in advice["out"]:
        reasons.setdefault(cell["reason"], {})[cell["loader"] if cell["status"] == "unsupported" else _name(cell)] = (
            None
        )
    lines = [f"Out: {'; '.join(names)}: {reason}." for reason, names in reasons.items()]
    if advice["not_raced"] and advice.get("why_keep") != "fed":
        lines.append(f"The budget didn't allow for {', '.join(advice['not_raced'])}.")
    return lines
