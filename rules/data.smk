rule download_archive:
    """Fetch a dataset's archive, and check its checksum."""
    output:
        folder=update(directory(f"{DATA}/downloads/{{dataset}}-{{digest}}")),
        record=update(f"{DATA}/downloads/{{dataset}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/download/{{dataset}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("download"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule fetch_weights:
    """Have a user's own model or transform download what it needs."""
    output:
        record=update(f"{RECORDS}/weights/{{code}}-{{digest}}.json"),
    log:
        f"{LOGS}/weights/{{code}}-{{digest}}.log",
    localrule: True
    conda:
        pipeline.env
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule build_dataset:
    """Generate, unpack or scan a dataset, and list its samples."""
    input:
        archives=pipeline.made_by("download"),
    output:
        dataset=update(directory(f"{DATA}/datasets/{{dataset}}-{{digest}}")),
        record=update(f"{DATA}/datasets/{{dataset}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/dataset/{{dataset}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.converting_threads
    resources:
        **pipeline.resources("dataset"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule check_transform:
    """Try a user's transform on a dataset, before any long work."""
    input:
        dataset=pipeline.made_by("dataset"),
    output:
        record=update(f"{RECORDS}/transforms/{{dataset}}/{{transform}}-{{digest}}.json"),
    log:
        f"{LOGS}/transform/{{dataset}}/{{transform}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("transform"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule check_model:
    """Build a user's model for a dataset, before any long work."""
    input:
        dataset=pipeline.made_by("dataset"),
    output:
        record=update(f"{RECORDS}/models/{{dataset}}/{{model}}-{{digest}}.json"),
    log:
        f"{LOGS}/model/{{dataset}}/{{model}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("model"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule shrink_dataset:
    """Make a copy of a dataset with smaller images, on every core, and time that."""
    input:
        dataset=pipeline.made_by("dataset"),
        checks=pipeline.made_by("transform", "model"),
    output:
        shrunk=update(directory(f"{DATA}/shrunk/{{dataset}}/{{shrink}}-{{digest}}")),
        record=update(f"{DATA}/shrunk/{{dataset}}/{{shrink}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/shrink/{{dataset}}/{{shrink}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("shrink"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule convert_dataset:
    """Write a dataset in one library's format, and time that."""
    input:
        dataset=pipeline.made_by("dataset", "shrink"),
        checks=pipeline.made_by("transform", "model"),
    output:
        store=update(directory(f"{DATA}/stores/{{dataset}}/{{format}}-{{digest}}")),
        record=update(f"{DATA}/stores/{{dataset}}/{{format}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/convert/{{dataset}}/{{format}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.converting_threads
    resources:
        **pipeline.resources("convert"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"
