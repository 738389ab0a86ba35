# Pose as the paper's authors trained it. The paper presets use it for `--tasks pose`.
name: pose
sequence:
  - {field: box, kind: box}
  - field: keypoints
    kind: keypoints
    relative_to: box
    names: [nose, left_eye, right_eye, left_ear, right_ear, left_shoulder, right_shoulder,
            left_elbow, right_elbow, left_wrist, right_wrist, left_hip, right_hip,
            left_knee, right_knee, left_ankle, right_ankle]
    skeleton: [[nose, left_eye], [nose, right_eye], [left_eye, right_eye],
               [left_eye, left_ear], [right_eye, right_ear],
               [left_ear, left_shoulder], [right_ear, right_shoulder], [left_shoulder, right_shoulder],
               [left_shoulder, left_elbow], [right_shoulder, right_elbow],
               [left_elbow, left_wrist], [right_elbow, right_wrist],
               [left_shoulder, left_hip], [right_shoulder, right_hip], [left_hip, right_hip],
               [left_hip, left_knee], [right_hip, right_knee],
               [left_knee, left_ankle], [right_knee, right_ankle]]
    flip_pairs: [[left_eye, right_eye], [left_ear, right_ear], [left_shoulder, right_shoulder],
                 [left_elbow, right_elbow], [left_wrist, right_wrist], [left_hip, right_hip],
                 [left_knee, right_knee], [left_ankle, right_ankle]]
matching: {objectness.focal: 2, box.l1: 5, box.giou: 2, keypoints.l1: 40, keypoints.paper_oks: 5}
losses: {keypoints.oks: 0, keypoints.map: 0, keypoints.confidence: 0}
metrics: [coco_keypoints]
