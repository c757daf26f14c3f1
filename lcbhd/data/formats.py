"""The label formats and their layouts. Each has a module in `readers`, tried in this order."""

FORMATS = {
    "nwpu": "NWPU VHR-10 ('positive image set' and 'ground truth' folders)",
    "sirst": "SIRST ('images' beside 'masks')",
    "widerperson": "WiderPerson ('Images' beside 'Annotations', which holds NAME.jpg.txt)",
    "visdrone": "VisDrone ('images' beside 'annotations', or the VisDrone2019-DET-* folders)",
    "yolo": "YOLO (a YAML file, 'images' beside 'labels', or a text file beside each image)",
    "dota": "DOTA ('images' beside 'labelTxt')",
    "coco": "COCO, AI-TOD or HIT-UAV (a JSON file, or such files in 'annotations' or by split)",
    "voc": "Pascal VOC or DUT Anti-UAV (XML files beside the images, or in 'Annotations' or 'xml')",
    "cvat": "CVAT for images (annotations.xml)",
    "labelme": "LabelMe (a JSON file for each image)",
    "label-studio": "Label Studio (its JSON or JSON-MIN export)",
    "csv": "CSV (a row for each box, with the columns image, xmin, ymin, xmax, ymax and label)",
}
