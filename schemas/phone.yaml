# Two sensors of a phone, each on its own clock, and activities as intervals.
series: {order: timestamps, every: 1, window: 10}
sources:
  gyro: {time: timestamps}
  labels: {during: [label_start, label_end], overlap: first}
fields:
  acc: {type: float32, shape: [10, 3], columns: [x, y, z]}
  turn: {type: float32, shape: [10, 3], columns: [x, y, z], source: gyro}
  activity:
    type: string
    columns: label
    source: labels
    classes: [none, On Table, Studying, Stairs, Bike, Walking]
    default: none
    take: commonest
label: activity
