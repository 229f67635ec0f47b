# One file for each stay in intensive care, with one measurement a row.
path: "{RecordID}.txt"
series:
  by: RecordID
  order: Time
  every: 1h
  pivot: {names: Parameter, values: Value}
sources:
  outcomes: {key: RecordID}
fields:
  Time: {type: duration, format: "%H:%M", store: false}
  vitals:
    type: float32
    shape: [48, 4]
    columns: [HR, GCS, Temp, Urine]
    carry: 6
    default: .nan
    pad: .nan
    truncate: true
  age: {type: float32, columns: Age, carry: 48}
  died: {type: bool, columns: In-hospital_death, source: outcomes}
label: died
