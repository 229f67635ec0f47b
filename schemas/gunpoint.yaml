# yaml-language-server: $schema=schema.json
# GunPoint, from the UCR Time Series Archive: no header, the label first, then 150 values.
fields:
  signal: {type: float32, shape: [150, 1], columns: 1..150}
  label: {type: int64, columns: 0, classes: [1, 2]}
label: label
csv: {header: false}
