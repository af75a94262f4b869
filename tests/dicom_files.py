"""Writes small DICOM files of an invented patient."""

import numpy as np
import pydicom
from pydicom import uid


def write_dicom(path, values, *, photometric="MONOCHROME2", bits=12, syntax=None, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(np.ascontiguousarray(values), photometric, bits)
    dataset.update({"PatientName": "SECRET^NAME", "PatientID": "SECRET7", "Modality": "CR"} | tags)
    if syntax:
        dataset.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path
