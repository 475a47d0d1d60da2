# JSON Schema for studies, and for the settings given in config.yaml or with --config.
# README.md in this folder explains each key. A lone grid value is made a list before it is checked.
# The axes (schema/cell.py) and the kinds of dataset (sources/) add their own keys to this.
$schema: https://json-schema.org/draft/2020-12/schema
$defs:
  count: {type: integer, minimum: 1}
  duration: {type: number, exclusiveMinimum: 0, maximum: 1000000}
  text: {type: string, minLength: 1}
  device: {enum: [auto, cpu, cuda]}
  size: {type: integer, minimum: 8, maximum: 8192}
  samples: {type: integer, minimum: 1, maximum: 10000000}
  seed: {type: integer, minimum: 0, maximum: 1000000000}
  checksum:
    type: string
    pattern: "^((md5:)?[0-9a-fA-F]{32}|(sha256:)?[0-9a-fA-F]{64})$"
    description: an MD5 or SHA-256 in hexadecimal
  precision:
    type: [string, "null"]
    pattern: "^±? ?\\d*\\.?\\d+ ?%$"
    description: a percentage, such as 5%
  names: {type: array, minItems: 1, items: {$ref: "#/$defs/text"}}

  settings:
    type: object
    additionalProperties: false
    properties:
      study: {$ref: "#/$defs/text"}
      results_dir: {$ref: "#/$defs/text"}
      data_dir: {type: [string, "null"]}
      stage_dir: {type: [string, "null"]}
      device: {$ref: "#/$defs/device"}
      only: {type: array, items: {$ref: "#/$defs/text"}}
      rerun: {type: array, items: {$ref: "#/$defs/text"}}
      measure: {type: boolean}
      cluster:
        type: [object, "null"]
        additionalProperties: false
        properties:
          name: {$ref: "#/$defs/text"}
          account: {type: [string, integer, "null"]}
          partition: {type: [string, "null"]}
          cpu_partition: {type: [string, "null"]}
          gpu_type: {type: [string, integer, "null"], pattern: "^[\\w.+-]+$", description: "a name, such as a100-80gb"}
          constraint: {type: [string, "null"]}
          gpus_per_node: {type: integer, minimum: 0}
          cpus_per_node: {type: [integer, "null"], minimum: 1}
          max_memory_mb: {type: [integer, "null"], minimum: 1}
          max_minutes: {type: [integer, "null"], minimum: 1}
          exclusive: {type: boolean}
          cuda_version: {type: [string, number]}

  study:
    type: object
    additionalProperties: false
    properties:
      extends: {$ref: "#/$defs/text"}
      only: {$ref: "#/$defs/grid", type: object}
      datasets: {type: object, additionalProperties: {$ref: "#/$defs/dataset"}}
      storages: {type: object, additionalProperties: {$ref: "#/$defs/storage"}}
      loaders: {type: object, additionalProperties: {$ref: "#/$defs/loader"}}
      experiments: {type: object, minProperties: 1, additionalProperties: {$ref: "#/$defs/experiment"}}
      repeats: {$ref: "#/$defs/count"}
      seconds: {$ref: "#/$defs/duration"}
      warm_up_seconds: {type: number, minimum: 0, maximum: 1000000}
      timeout_seconds: {$ref: "#/$defs/duration"}
      memory_limit_mb: {$ref: "#/$defs/count"}
      fasterrcnn_size: {type: integer, minimum: 64}
      seed: {$ref: "#/$defs/seed"}
      device: {$ref: "#/$defs/device"}
      data_dir: {$ref: "#/$defs/text"}
      ceilings: {type: boolean}
      turns: {type: boolean}
      paper_step: {type: boolean}
      compile: {type: boolean}
      precision: {$ref: "#/$defs/precision"}
      one_reference: {type: boolean}
      packages: {type: array, items: {$ref: "#/$defs/text"}}

  grid:
    properties:
      experiment: {$ref: "#/$defs/names"}

  experiment:
    $ref: "#/$defs/grid"
    type: object
    required: [dataset, loader]
    properties:
      repeats: {type: [integer, string], minimum: 1, pattern: ^fewest$, description: a whole number or `fewest`}
      seconds: {$ref: "#/$defs/duration"}
      batches: {$ref: "#/$defs/count"}
      epochs: {$ref: "#/$defs/count"}
      compile: {type: boolean}
      ceilings: {type: boolean}
      resume: {type: boolean}
      target_accuracy: {type: number, exclusiveMinimum: 0, maximum: 1}

  dataset:
    type: object
    required: [kind]
    properties:
      samples: {$ref: "#/$defs/samples"}
      size: {$ref: "#/$defs/size"}
      seed: {$ref: "#/$defs/seed"}
      task: {enum: [classification, detection]}
      path: {$ref: "#/$defs/text"}
      split: {$ref: "#/$defs/text"}
      max_samples: {$ref: "#/$defs/samples"}
      levels: {type: array, items: {type: number}, minItems: 2, maxItems: 2}
      surveyed: {type: array} # `advise` writes it
      url: {$ref: "#/$defs/text"}
      checksum: {$ref: "#/$defs/checksum"}
      annotations_url: {$ref: "#/$defs/text"}
      annotations_checksum: {$ref: "#/$defs/checksum"}
      skip_unreadable: {type: boolean}
      holdout: {type: number, exclusiveMinimum: 0, maximum: 0.5}
      encoding: {enum: [jpeg, png]}

  storage:
    type: object
    additionalProperties: false
    properties:
      rtt_ms: {type: number, minimum: 0, maximum: 2000}
      bandwidth_mb_s: {type: number, minimum: 0.1}
      bucket: {type: string, pattern: "^[A-Za-z0-9][\\w.-]+$", description: "a bucket's name, without s3:// or a path"}
      prefix: {type: string, pattern: "^(?!.*\\.\\.)[\\w./-]*$", description: "a path of letters, digits, dots and dashes"}
      endpoint: {$ref: "#/$defs/text"}
      region: {$ref: "#/$defs/text"}

  loader:
    type: object
    additionalProperties: false
    required: [adapter]
    properties:
      adapter: {$ref: "#/$defs/text"}
      env: {$ref: "#/$defs/text"}
      version: {type: string, pattern: "^[0-9][\\w.+!]*$", description: "a version, such as 1.0.2"}
      options:
        type: object
        properties:
          shard_size: {$ref: "#/$defs/count"}
          shuffle_buffer: {$ref: "#/$defs/count"}
          prefetch: {$ref: "#/$defs/count"}
          stateful: {type: boolean}
          mend_state: {type: boolean}
          keep_to_nodes: {type: boolean}
          decoder: {type: string}
          seek_mode: {enum: [exact, approximate]}
          pool: {$ref: "#/$defs/count"}
