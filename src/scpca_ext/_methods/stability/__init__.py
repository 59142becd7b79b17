"""Whether principal components would come out again."""
