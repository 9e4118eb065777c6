# Named changes to the model section, for --variant and for sweeps.
adaptive: {}
paper_head: {support_metric: false, rank: 16, hidden: null, shared_projection: false, shared_map: null, learn_prototypes: false, restore_radius: 0, dropout: 0, lr: 1e-4}
fixed: {support_metric: false, learn_prototypes: false, projection: false, shared_projection: false, shared_map: null, curvature: fixed}
curvature_only: {support_metric: false, learn_prototypes: false, projection: false, shared_projection: false, shared_map: null}
projection_only: {curvature: fixed}
tuned_curvature: {support_metric: false, learn_prototypes: false, projection: false, shared_projection: false, shared_map: null, curvature: tuned}
learned_curvature: {support_metric: false, learn_prototypes: false, projection: false, shared_projection: false, shared_map: null, curvature: learned}
shared_only: {support_metric: false, learn_prototypes: false, projection: false, shared_projection: true, shared_map: null, curvature: fixed}
no_support_metric: {support_metric: false}
support_metric_only: {support_metric: true, projection: false, shared_projection: false, shared_map: null, curvature: fixed}
no_map: {shared_map: null}
with_projection: {projection: true}
no_projection: {projection: false}
no_generator: {projection: false, curvature: fixed}
euclidean: {geometry: euclidean}
no_residual: {residual: false}
symmetric: {symmetric: true}
both_points: {both_points: true}
triplet: {loss: triplet}
wide_curvature: {curvature_range: [1e-4, 3]}
