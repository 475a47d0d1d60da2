checkpoint choose_round:
    input:
        race.inputs(checkpoints),
    output:
        pipeline.output("race"),
    log:
        pipeline.log("race"),
    localrule: True
    conda:
        "../envs/report.yaml"
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"
