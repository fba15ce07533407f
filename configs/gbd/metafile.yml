Collections:
  - Name: GBD-Net
    Metadata:
      Training Data: VOC2007 trainval
      Training Techniques:
        - AdamW
        - Weight Decay
      Training Resources: AMD EPYC (Zen 5), no GPU
      Architecture:
        - Gated Bi-directional CNN
        - RPN
        - RoIAlign
    Paper:
      URL: https://doi.org/10.1007/978-3-319-46478-7_22
      Title: Gated Bi-directional CNN for Object Detection
    README: configs/gbd/README.md

Models:
  - Name: faster_rcnn_gbd_dinov2_voc07
    In Collection: GBD-Net
    Config: configs/gbd/faster_rcnn_gbd_dinov2_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 10
      Parameters: 26396063
      inference time (ms/im):
        - value: 350
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (420, 560)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 85.0
          box AP75: 64.1
          box AP: 57.9
    Weights: mmdet_gbd://faster_rcnn_gbd_dinov2_voc07
  - Name: faster_rcnn_dinov2_voc07
    In Collection: GBD-Net
    Config: configs/gbd/faster_rcnn_dinov2_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 10
      Parameters: 25255750
      inference time (ms/im):
        - value: 315
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (420, 560)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 84.3
          box AP75: 60.0
          box AP: 55.3
  - Name: evidence_one_context
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_one_context.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 12866578
      inference time (ms/im):
        - value: 82
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 60.8
          box AP75: 25.8
          box AP: 30.3
  - Name: evidence_concatenation
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_concatenation.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13021714
      inference time (ms/im):
        - value: 90
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 62.7
          box AP75: 28.2
          box AP: 31.9
  - Name: evidence_no_messages
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_no_messages.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13760274
      inference time (ms/im):
        - value: 99
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 63.3
          box AP75: 30.0
          box AP: 32.9
  - Name: evidence_gbd
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_gbd.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 14055442
      inference time (ms/im):
        - value: 104
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 62.4
          box AP75: 28.7
          box AP: 32.0
  - Name: evidence_best
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_best.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13760274
      inference time (ms/im):
        - value: 100
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 63.5
          box AP75: 29.8
          box AP: 32.9
  - Name: evidence_no_gates
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_no_gates.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13833874
      inference time (ms/im):
        - value: 101
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 61.5
          box AP75: 28.2
          box AP: 31.5
  - Name: evidence_journal
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_journal.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13538706
      inference time (ms/im):
        - value: 97
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 62.8
          box AP75: 30.0
          box AP: 32.7
  - Name: evidence_two_contexts
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_two_contexts.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13213714
      inference time (ms/im):
        - value: 90
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 61.7
          box AP75: 27.6
          box AP: 31.5
  - Name: evidence_three_contexts
    In Collection: GBD-Net
    Config: configs/gbd/evidence/evidence_three_contexts.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
      Parameters: 13486994
      inference time (ms/im):
        - value: 98
          hardware: AMD EPYC (Zen 5), 2 cores
          backend: PyTorch
          batch size: 1
          mode: FP32
          resolution: (480, 640)
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 63.2
          box AP75: 28.7
          box AP: 32.3
  - Name: faster_rcnn_gbd_r18_voc07
    In Collection: GBD-Net
    Config: configs/gbd/faster_rcnn_gbd_r18_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 4
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 65.0
  - Name: faster_rcnn_r18_voc07_continued
    In Collection: GBD-Net
    Config: configs/gbd/faster_rcnn_r18_voc07_continued.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 62.6
  - Name: faster_rcnn_gbd_drop_in_r18_voc07
    In Collection: GBD-Net
    Config: configs/gbd/faster_rcnn_gbd_drop_in_r18_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 2
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 65.4
  - Name: fast_rcnn_r18_voc07
    In Collection: GBD-Net
    Config: configs/gbd/fast_rcnn_r18_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 8
      Parameters: 12139594
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 62.6
          box AP75: 23.5
          box AP: 29.6
  - Name: fast_rcnn_no_messages_r18_voc07
    In Collection: GBD-Net
    Config: configs/gbd/fast_rcnn_no_messages_r18_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 8
      Parameters: 13460810
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 65.5
          box AP75: 27.7
          box AP: 32.5
  - Name: fast_rcnn_gbd_r18_voc07
    In Collection: GBD-Net
    Config: configs/gbd/fast_rcnn_gbd_r18_voc07.py
    Metadata:
      Training Data: VOC2007 trainval
      Epochs: 8
      Parameters: 13460810
    Results:
      - Task: Object Detection
        Dataset: PASCAL VOC 2007
        Metrics:
          box AP50: 65.5
          box AP75: 27.8
          box AP: 32.3
