checkpoint choose_round:
    """Choose the next runs of a race from how the last ones went, or give the advice."""
    input:
        runs=race.inputs(checkpoints),
    output:
        record=f"{RECORDS}/races/round{{round}}-{{digest}}.json",
    log:
        f"{LOGS}/race/round{{round}}-{{digest}}.log",
    localrule: True
    conda:
        "../envs/report.yaml"
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"
