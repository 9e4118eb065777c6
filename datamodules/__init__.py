"""Files → corpus → splits → cached features → batches."""
