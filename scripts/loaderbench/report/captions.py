"""What each figure shows, in the order in which reports show them."""

CAPTIONS = {
    "speed": "Each loader's speed at its best recipe, workers and batch size.",
    "recipes": "Each loader's default recipe beside its tuned one.",
    "utilisation": "How busy each loader keeps an emulated accelerator as its step gets shorter.",
    "ceilings": "How fast this machine can do each stage of loading, and each loader's share of the slowest stage.",
    "cost": "Speed against the CPU time and the memory that it takes.",
    "memory": "The memory of each loader's processes over a run.",
    "accuracy": "Validation accuracy over training time, behind each loader.",
    "speed_by_workers": "How speed changes with the number of workers.",
    "speed_by_batch_size": "How speed changes with the batch size.",
    "model": "Each loader's speed alone, and while it feeds a model.",
    "ranks_gain": "The gain from several ranks over one.",
    "filter_effect": "What filtering by class costs, in speed and in set-up time.",
    "cache_effect": "Speed from the disk, against speed from the page cache.",
    "storage_effect": "Speed from remote storage, against speed from the local disk.",
    "storage_time": "The total time of whole epochs from each storage.",
    "timeline": "Where one run's seconds go, from building the loader to its wrap-up.",
    "early_speed": "How well the first batches predict the time of a whole run.",
    "estimator": "How far the paper's estimator is from the true speed.",
    "conversion": "The time and disk space that converting to each format takes.",
    "support": "Which loader ran in which mode.",
}
