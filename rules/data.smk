rule download_archive:
    """Fetch a dataset's archive, and check its checksum."""
    output:
        folder=update(directory(DOWNLOAD)),
        record=update(f"{DOWNLOAD}/record.json"),
    log:
        f"{LOGS}/download/{{dataset}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("download"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job download {output.record:q}"


rule fetch_weights:
    """Have a user's own model or transform download what it needs."""
    output:
        record=update(WEIGHTS),
    log:
        f"{LOGS}/weights/{{code}}-{{digest}}.log",
    localrule: True
    conda:
        pipeline.env
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job weights {output.record:q}"


rule build_dataset:
    """Generate, unpack or scan a dataset, and list its samples."""
    input:
        archives=pipeline.needed(DOWNLOAD),
    output:
        dataset=update(directory(DATASET)),
        record=update(f"{DATASET}/record.json"),
    log:
        f"{LOGS}/dataset/{{dataset}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.converting_threads
    resources:
        **pipeline.resources("dataset"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job dataset {output.record:q}"


rule check_transform:
    """Try a user's transform on a dataset, before any long work."""
    input:
        dataset=pipeline.needed(DATASET),
    output:
        record=update(TRANSFORM_CHECK),
    log:
        f"{LOGS}/transform/{{dataset}}/{{transform}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("transform"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job transform {output.record:q}"


rule check_model:
    """Build a user's model for a dataset, before any long work."""
    input:
        dataset=pipeline.needed(DATASET),
    output:
        record=update(MODEL_CHECK),
    log:
        f"{LOGS}/model/{{dataset}}/{{model}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("model"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job model {output.record:q}"


rule shrink_dataset:
    """Make a copy of a dataset with smaller images, on every core, and time that."""
    input:
        dataset=pipeline.needed(DATASET),
        checks=pipeline.needed(TRANSFORM_CHECK, MODEL_CHECK),
    output:
        shrunk=update(directory(SHRUNK_DATASET)),
        record=update(f"{SHRUNK_DATASET}/record.json"),
    log:
        f"{LOGS}/shrink/{{dataset}}/{{shrink}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("shrink"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job shrink {output.record:q}"


rule measure_loss:
    """Compare crops from a dataset with the same from its shrunk copies, and draw some."""
    input:
        dataset=pipeline.needed(DATASET),
    output:
        folder=update(directory(SHRINKING_LOSS)),
        record=update(f"{SHRINKING_LOSS}/record.json"),
    log:
        f"{LOGS}/loss/{{dataset}}-{{digest}}.log",
    priority: pipeline.priority
    localrule: True
    conda:
        pipeline.env
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job loss {output.record:q}"


rule convert_dataset:
    """Write a dataset in one library's format, and time that."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        checks=pipeline.needed(TRANSFORM_CHECK, MODEL_CHECK),
    output:
        store=update(directory(STORE)),
        record=update(f"{STORE}/record.json"),
    log:
        f"{LOGS}/convert/{{dataset}}/{{format}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.converting_threads
    resources:
        **pipeline.resources("convert"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job convert {output.record:q}"
