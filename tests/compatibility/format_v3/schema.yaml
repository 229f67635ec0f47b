series: {by: site, order: t, window: 3, stride: 2}
fields:
  heat: {type: float32, shape: [3]}
  word: {type: string, take: last, embed: 2}
  twice: {type: float32, compute: 2 * heat, take: last, transform: log1p}
label: twice
