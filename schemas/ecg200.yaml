# yaml-language-server: $schema=schema.json
# ECG200, from the UCR Time Series Archive: no header, the label first, then 96 values.
fields:
  signal: {type: float32, shape: [96, 1], columns: 1..96}
  label: {type: int64, columns: 0, classes: [-1, 1]}
label: label
csv: {header: false}
