names: [csv]
