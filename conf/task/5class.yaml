name: 5class
classes: [[0], [1], [2], [3], [4]]
