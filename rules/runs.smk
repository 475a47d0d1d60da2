rule audit_cell:
    """Check the samples, order and pixels that one cell delivers."""
    input:
        dataset=pipeline.made_by("dataset", "shrink"),
        transform=pipeline.made_by("transform"),
        store=pipeline.made_by("convert"),
        remote=pipeline.made_by("upload", "server", "check_bucket"),
        again=pipeline.if_asked_again,
    output:
        record=update(f"{RECORDS}/audits/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.json"),
    log:
        f"{LOGS}/audit/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.auditing_threads
    resources:
        **pipeline.resources("audit"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule audit_resuming:
    """Stop one cell's loader, and check how it goes on in a fresh process. Its first batch is timed, so it runs alone."""
    input:
        dataset=pipeline.made_by("dataset", "shrink"),
        transform=pipeline.made_by("transform"),
        store=pipeline.made_by("convert"),
        remote=pipeline.made_by("upload", "server", "check_bucket"),
        audit=pipeline.made_by("audit"),
        again=pipeline.if_asked_again,
    output:
        record=update(f"{RECORDS}/resumes/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.json"),
    log:
        f"{LOGS}/resume/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("resume"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule measure_run:
    """Time one repeat of one cell, in turns with its reference where that is fair, with nothing else running."""
    input:
        dataset=pipeline.made_by("dataset", "shrink"),
        checks=pipeline.made_by("transform", "model"),
        store=pipeline.made_by("convert"),
        remote=pipeline.made_by("upload", "server", "check_bucket"),
        audit=pipeline.made_by("audit"),
        reference=pipeline.reference_on_cluster,
        earlier=pipeline.made_by("measure"),
        again=pipeline.if_asked_again,
    output:
        record=update(f"{RECORDS}/runs/{{dataset}}/{{loader}}/{{setting}}-{{digest}}/r{{repeat}}.json"),
    log:
        f"{LOGS}/measure/{{dataset}}/{{loader}}/{{setting}}-{{digest}}/r{{repeat}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("measure"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule measure_ceiling:
    """Time how fast this machine can read, decode, transform and collate a dataset."""
    input:
        dataset=pipeline.made_by("dataset", "shrink"),
        transform=pipeline.made_by("transform"),
        reference=pipeline.reference_on_cluster,
    output:
        record=update(f"{RECORDS}/ceilings/{{dataset}}/{{transform}}-{{digest}}/r{{repeat}}.json"),
    log:
        f"{LOGS}/ceiling/{{dataset}}/{{transform}}-{{digest}}/r{{repeat}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("ceiling"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"
