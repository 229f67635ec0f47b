# yaml-language-server: $schema=schema.json
# For signals.csv: 150 generated rows, each with two noisy sine waves whose speed depends on the label.
fields:
  id: string
  Signal A: {type: float32, shape: [150], columns: a_0..a_149}
  Signal B: {type: float32, shape: [150], columns: "b_*"}
  label: {type: int64, classes: [rest, walk, run]}
features: Signal A
label: label
id: id
