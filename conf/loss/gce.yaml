name: gce
gradient: mean # mean: Eq. 8's gradient per example; delta: the batch loss times the current delta
criterion: null # your own loss; see custom.yaml
teachers: [] # finished runs to distil from
teacher_share: 0.9 # of each target; the label has the rest
consistency: 0.0 # weight of the divergence between the answers for a clean knee and an altered one
